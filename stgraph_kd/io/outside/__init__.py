"""What other stagers make of a night: read from their files, or computed by YASA."""
