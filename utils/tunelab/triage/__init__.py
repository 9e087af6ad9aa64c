"""`tunelab diagnose`: gathering what a server says, and setting it beside the simulator."""
