"""Keeps a pool in step with a live Proxmox VE cluster, and carries out its moves there."""
