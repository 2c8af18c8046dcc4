# Spends its time on entering and leaving subs. Each sub is in a file of its own name.
use File::Basename 'dirname';
use lib dirname(__FILE__);
use List::Util 'first';
use Probe;

#line 1 "leaf"
sub leaf { 1 }
#line 1 "plain"
sub plain {
    for my $round (1, 2) {
        leaf();
    }
    return leaf();
}
#line 1 "jumps"
sub jumps { goto &leaf }
#line 1 "throws"
sub throws { my $text = 'no'; die "$text\n" }
#line 1 "passes"
sub passes { my @held = (1, 2); throws() for 1 }
#line 1 "catches"
sub catches { eval { passes() }; eval 'leaf()' }
#line 1 "order"
sub order { leaf(); $a <=> $b }
#line 1 "sorts"
sub sorts { my @sorted = sort order 2, 1, 3; first { !leaf() } @sorted }
#line 1 "FETCH"
sub FETCH { leaf() }
sub TIESCALAR { bless [] }
#line 1 "REPORT"
format REPORT =
@<<
leaf()
.
#line 1 "work"
sub work {
    for (1 .. 100) {
        plain(); jumps(); catches(); sorts(); my $copy = $_[0];
    }
    write REPORT;
}

#line 1 "(main)"
tie my $tied, 'main';
open REPORT, '>', '/dev/null' or die $!;
gate();
for (my $end = cpu_time() + shift; cpu_time() < $end;) {
    work($tied);
}
