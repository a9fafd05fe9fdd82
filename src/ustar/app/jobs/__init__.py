"""Jobs: their rows, their queue, and the worker and child process that run them."""
