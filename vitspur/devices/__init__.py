"""How work is compiled for, and spread over, the devices and hosts that there are."""
