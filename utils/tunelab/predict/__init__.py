"""The simulator and the tuner. Start with scheduler.py, then cost.py and engine.py."""
