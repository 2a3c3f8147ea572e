"""The TorchRec example in two processes, on Tote and on FBGEMM."""
