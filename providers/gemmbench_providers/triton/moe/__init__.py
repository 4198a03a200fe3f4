"""An MoE layer: two grouped GEMMs that find their own rows on the device."""
