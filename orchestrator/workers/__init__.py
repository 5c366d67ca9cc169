"""Work off the event loop: in a thread, or if no rule about its input can bound it, in a process under limits."""
