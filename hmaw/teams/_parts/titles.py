"""The titles in a chain of command, top first, by setting and depth."""

MAX_DEPTH = 6

# The company's chains, and each setting's three-layer chain, are those of Liu et al. (arXiv 2405.20252).
CHAINS = {
    "company": [
        ("Worker",),
        ("CEO", "Worker"),
        ("CEO", "Manager", "Worker"),
        ("CEO", "Senior Manager", "Manager", "Worker"),
        ("CEO", "Senior Manager", "Manager", "Supervisor", "Worker"),
        ("CEO", "Senior Vice President", "Vice President", "Director", "Manager", "Worker"),
    ],
    "government": [
        ("Officer",),
        ("President", "Officer"),
        ("President", "Minister", "Officer"),
        ("President", "Prime Minister", "Minister", "Officer"),
        ("President", "Prime Minister", "Minister", "Section Chief", "Officer"),
        ("President", "Prime Minister", "Minister", "Deputy Minister", "Section Chief", "Officer"),
    ],
    "university": [
        ("Lecturer",),
        ("Dean", "Lecturer"),
        ("Dean", "Department Head", "Lecturer"),
        ("Dean", "Associate Dean", "Department Head", "Lecturer"),
        ("Dean", "Associate Dean", "Department Head", "Course Leader", "Lecturer"),
        ("Dean", "Vice Dean", "Associate Dean", "Department Head", "Course Leader", "Lecturer"),
    ],
    "temple": [
        ("Monk",),
        ("Abbot", "Monk"),
        ("Abbot", "Prior", "Monk"),
        ("Abbot", "Prior", "Subprior", "Monk"),
        ("Abbot", "Prior", "Subprior", "Senior Monk", "Monk"),
        ("Abbot", "Grand Prior", "Prior", "Subprior", "Senior Monk", "Monk"),
    ],
}
