# Prints its own stack, and stays on that line for good. With an argument, it naps there too.

sub show {
    my ($place, @frames);
    for (my $depth = 0; my (undef, $file, $line, $name) = caller $depth; $depth++) {
        next if $name eq '(eval)';
        unshift @frames, "$name ($place)" if $place;
        $place = "$file:$line";
    }
    syswrite STDOUT, 'stack ' . join(';', "(main) ($place)", @frames) . "\n";
}

sub stay {
    my $n = 0;
    $n = ($n || show()) + 1, @ARGV && $n % 20000 == 0 && select undef, undef, undef, 0.01 while 1;
}

sub Cart::TIESCALAR { bless [], 'Cart' }

sub Cart::FETCH {
    for my $item (1) {
        if ($item) {
            stay();
        }
    }
}

tie my $price, 'Cart';
my $by_price = sub {
    return $price <=> $a;
};
eval {
    my @sorted = sort $by_price 1, 2;
};
