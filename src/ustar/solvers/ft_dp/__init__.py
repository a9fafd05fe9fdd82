"""Dynamic programming on function trains, after Gorodetsky, Karaman and Marzouk."""
