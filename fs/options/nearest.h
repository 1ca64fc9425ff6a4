/* Finding the word that somebody meant to type. */
#pragma once

struct nearest {
    const char *typed;
    const char *best;  /* NULL until one is offered */
    unsigned distance; /* in keystrokes; 1 if a word was cut short or run on */
};

/* Keeps known, which must outlive nearest, if no earlier word was as near. */
void nearest_offer(struct nearest *nearest, const char *known);
