name: auto
_library_: {}  # it takes no arguments, and chooses among the recipes in conf/recipes.yaml
