"""Prints the device, UUID and name of each GPU that torch can train on, as JSON."""

import json

import torch

if __name__ == "__main__":
    found = map(torch.cuda.get_device_properties, range(torch.cuda.device_count() * torch.cuda.is_available()))
    print(json.dumps([(f"cuda:{k}", str(gpu.uuid), gpu.name) for k, gpu in enumerate(found)]))
