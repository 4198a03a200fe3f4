"""The general kernel: dense problems, plain or scaled, in any layout."""
