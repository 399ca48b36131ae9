"""The papers' tables and figures: many short runs that share their data and their stages."""
