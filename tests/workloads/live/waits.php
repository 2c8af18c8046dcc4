<?php
// Waits for input.

function ask(): void
{
    echo "gate 1\n"; fgets(STDIN);
}

ask();
