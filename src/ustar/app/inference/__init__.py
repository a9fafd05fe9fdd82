"""The Open Inference Protocol on /v2, with the binary-tensor extension."""
