# Calls `probe` in each way in which Perl code comes to run.
use strict;
use warnings;
use utf8;
use feature 'lexical_subs';
use threads;
use File::Basename 'dirname';
use lib dirname(__FILE__);
use List::Util 'first';
use Sub::Util 'set_subname';
use Probe;

package Cart {
    use overload '+' => sub { main::probe('overload') }, fallback => 1;
    sub TIESCALAR { bless [] }
    sub FETCH     { main::probe('tie') }
    sub price {
        my ($self, $count) = @_;
        if ($count == 0) {
            return 0;
        }
        elsif (main::probe('elsif')) {
            return 1;
        }
        if ($count) {
            main::probe('lone');
        }
        return 2;
    }
}

package Guard { sub DESTROY { main::probe('destroy') } }

sub by_name { probe('sort-sub') }
sub compare { return 0 + $_[0] }
sub last_call { tie my $tied, 'Guard::Tied'; compare($tied) }
sub Guard::Tied::TIESCALAR { bless [], shift }
sub Guard::Tied::FETCH { probe('sort-last') }

sub sorts {
    my @sorted = sort {
        my $order = probe('sort-block');
        $order;
    } 1, 2;
    @sorted = sort by_name 1, 2;
    @sorted = sort { last_call() } 1, 2;
}

sub caught { eval { die "no\n" }; probe('caught') }
sub through_xs { first { caught(); probe('xs') } 1 }

sub evals {
    eval {
        my $done = probe('eval-block');
    };
    eval "1;\n\nprobe('eval-text'); 1" or die $@;
    require Loaded;
}

sub target { probe('goto') }
sub jumps { goto &target }
sub recurse { no warnings; $_[0] ? recurse($_[0] - 1) : probe('deep', 0.4) }
sub größe { probe('latin-1') }
sub in_regex { 'a' =~ /a(?{ my $done = probe('regex'); 1 })/ }
sub in_thread { probe('thread') }
my sub private { probe('lexical') }

gate();
Cart->price(1);
my $sum = bless([], 'Cart') + 1;
tie my $tied, 'Cart';
$sum = $tied;
{ my $guard = bless [], 'Guard' }
sorts();
through_xs();
evals();
jumps();
recurse(300);
größe();
in_regex();
private();
set_subname('Shop::named', sub { probe('renamed') })->();
local $SIG{USR1} = sub { probe('signal') };
kill USR1 => $$;
threads->create(\&in_thread)->join;
exit probe('child') unless fork;
wait;
gate(2);
