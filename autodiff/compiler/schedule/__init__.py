"""From loops as they were lowered to loops as they run: lanes, threads and memory."""
