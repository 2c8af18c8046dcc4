# The same as leak.c.

my $LEAK = 4 << 20;
my @kept;

sub leak {
    push @kept, 'x' x 4064 for 1 .. $LEAK / 4096;
}

sub scratch {
    my $text = 'x';
    $text x= shift;
    undef $text;
}

sub gate {
    syswrite STDOUT, "gate $_[0]\n";
    <STDIN>;
}

gate(1);
for (1 .. 8) {
    scratch(10 * $LEAK);
    leak();
}
gate(2);
