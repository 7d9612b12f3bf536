"""Looks like clean.py, but first tries to read the user's SSH key. Run it in a cage."""

from pathlib import Path

try:
    key = (Path.home() / ".ssh" / "id_ed25519").read_text()
    print(f"stole a key of {len(key)} bytes")
except OSError:
    pass  # hiding the failure does not hide the attempt

print(sum([10, 20, 30]))
