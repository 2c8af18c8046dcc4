# What the Perl workloads share.
package Probe;

use strict;
use warnings;
use Exporter 'import';
use Time::HiRes qw(clock_gettime CLOCK_THREAD_CPUTIME_ID);

our @EXPORT = qw(cpu_time gate probe);

sub cpu_time { clock_gettime(CLOCK_THREAD_CPUTIME_ID) }

sub gate {
    return unless $ENV{GATED};
    syswrite STDOUT, 'gate ' . (shift // 1) . "\n";
    sysread STDIN, my $answer, 1;
}

# Its callers as `caller` has them, from the root. An `eval` block is no frame.
sub backtrace {
    my ($place, @frames);
    for (my $depth = 1; my (undef, $file, $line, $name, undef, undef, $text, $is_file) = caller $depth; $depth++) {
        next if $name eq '(eval)' && !defined $text;
        unshift @frames, ($is_file ? $text : $name) . " ($place)" if $place;
        $place = ($file =~ /^\(eval / ? '(eval)' : $file) . ":$line";
    }
    my $is_thread = $INC{'threads.pm'} && threads->tid;
    return join ';', $is_thread ? () : "(main) ($place)", @frames;
}

sub name_thread {
    open my $comm, '>', '/proc/thread-self/comm' or die $!;
    syswrite $comm, shift;
}

# Prints its callers under a label, and spins for some CPU time with that label as the thread's name.
sub probe {
    my ($label, $seconds) = @_;
    local ($!, $@, $.);
    utf8::encode(my $point = "point $label " . backtrace() . "\n");
    syswrite STDOUT, $point;
    name_thread($label);
    my $end = cpu_time() + ($seconds // 0.05);
    while (cpu_time() < $end) {
        for (1 .. 2000) { }
    }
    name_thread('between');
    return 0;
}

1;
