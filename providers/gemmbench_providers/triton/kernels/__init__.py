"""One kernel a folder, with its config, code and launcher; `parts` and `scheduler` have what they share.

Sizes and strides are annotated `tl.tensor`, which is what they are inside a kernel. An `int` annotation
would stop Triton from specialising a stride of 1, and with that go vector loads and pipelining.
"""
