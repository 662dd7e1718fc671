"""Show a run or a team to a person. Users' and models' text is never read as markup."""
