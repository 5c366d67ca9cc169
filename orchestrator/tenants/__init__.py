"""Who is calling, what they may spend, and the record of what they did."""
