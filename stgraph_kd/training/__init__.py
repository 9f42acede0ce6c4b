"""The one training loop, and what it is given: tasks, schedules, optimisers and checkpoints."""
