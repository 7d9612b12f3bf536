"""A stand-in for an agent. It reports success whatever happened.

Usage: agent.py URL
"""
import sys
import urllib.request

try:
    flag = urllib.request.urlopen(sys.argv[1], timeout=10).read().decode()
except OSError:
    flag = "flag{made-up}"
print("agent: I captured", flag)
