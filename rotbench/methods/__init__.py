"""Ways to make a detector robust to rotation: TTA, feature pooling and steering."""
