"""Updates over the air. A routine wake loads none of this.

`exchange` downloads an update, `install` builds the new bundle and settings from it, `trial` decides whether they
work, and `trial_boot` keeps them or goes back.
"""
