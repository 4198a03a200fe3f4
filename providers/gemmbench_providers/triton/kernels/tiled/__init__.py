"""The general kernel: any size, stride and dtype, with batches, groups and split-K."""
