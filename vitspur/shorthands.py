"""The config keys that an audit often needs have a flag of their own, which is also an argument of `vitspur.audit`."""

# By name: the key, and what it is for.
SHORTHANDS = {
    "path_column": ("data.path_column", "if it is not called path"),
    "label_column": ("data.label_column", "if it is not called label"),
    "attribute_column": ("data.attribute_column", "the columns to try, such as view,sex,age; view+sex crosses two"),
    "unit_column": ("data.unit_column", "the column that names images which belong together, such as patient"),
    "split_column": ("data.split_column", "if it is not called split; none audits every row"),
    "image_folder": ("data.image_folder", "where the paths start, if not beside the table"),
    "keep": ("data.keep", "keep rows by value, as in 'modality=X-ray;view=PA|AP'"),
    "label_map": ("data.label_map", "rename or merge labels, as in 'COVID*=covid;*=other'"),
    "skip": ("data.skip", "leave out and list such rows: unreadable,repeated,unlabelled"),
    "bit_depth": ("data.bit_depth", "of 16-bit files, such as 12, where neither they nor the model state one"),
    "masks": ("data.masks", "a folder of object masks, named as the images are (default: found by DINOv2)"),
    "words": ("eval.words", "your own suspects, beside the vocabulary, as in 'ruler,skin marker'"),
    "positive_class": ("eval.positive_class", "the class that sensitivity is of (default: the second of two)"),
    "threshold": ("eval.threshold", "the probability from which it is flagged (default: the model's own prediction)"),
}
AUDIT_NAMES = {name: key for name, (key, _) in SHORTHANDS.items()}
