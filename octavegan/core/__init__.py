"""What methods and the trainer share: the plan of a run, its optimisers and its sampler."""
