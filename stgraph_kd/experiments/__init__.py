"""What is settled before training, the trainings that follow from it, and their results."""
