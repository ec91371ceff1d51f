"""The fields of each kind of saved object, and how it is made from them."""
