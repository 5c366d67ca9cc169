"""Work whose cost no rule about its input can bound. It runs in processes of its own, under limits."""
