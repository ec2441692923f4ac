"""A model from a Hugging Face config.json, as llama.cpp's converter would lay it out.

`config` reads the file and `families` says how each model_type differs from the plainest model.
`derive` goes through the blocks, whose kinds `layers` finds, and `attention`, `recurrent`,
`feed_forward` and `extras` put their tensors on a `sheet`. `keys` judges what nobody read.
"""
