"""What a robot sees, and what it is rewarded for."""
