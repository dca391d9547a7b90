"""Updates over the air. A routine wake loads none of this.

`status` and `description` tell the gateway what the board has. `download` receives an update, `install` builds the
new bundle and settings from it, `trial` decides whether they work, and `trial_boot` keeps them or goes back.
"""
