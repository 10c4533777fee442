"""Threads, devices, paths, progress events and other helpers without domain logic."""
