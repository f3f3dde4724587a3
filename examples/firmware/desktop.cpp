// The board for a desktop.

#include <stdio.h>

#include "board.hpp"

void print(const char* text) { fputs(text, stdout); }

int main() { return run(); }
