# Spends its time in a module that another one uses, which a `use` of this file has led to.
BEGIN {
    my %sources = ('Outer.pm' => "\nuse Inner;\n1", 'Inner.pm' => "\n\n1 while (times)[0] < 0.3;\n1");
    unshift @INC, sub { \qq(#line 1 "$_[1]"\n$sources{$_[1]}) };
}
use Outer;
