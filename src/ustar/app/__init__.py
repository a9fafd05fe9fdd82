"""The service: HTTP routes, the job queue, the registry and the command line."""
