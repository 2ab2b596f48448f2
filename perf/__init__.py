"""The benchmark behind `autodiff-perf`. The command is its only public interface."""
