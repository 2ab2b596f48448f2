"""From the scheduled IR to LLVM instructions."""
