// A program that embeds Perl's library, gives it a function, and calls it when the script has run.
#include "../workload.h"
#include <EXTERN.h>
#include <perl.h>
#include <XSUB.h>

FRAME static void spin(void) { BURN(150); }

FRAME static void call_back(pTHX_ CV *cv) {
    dXSARGS;
    SV *callback = ST(0);
    spin();
    PUSHMARK(SP);
    call_sv(callback, G_DISCARD | G_EVAL);
    XSRETURN_EMPTY;
}

static void define(pTHX) { newXS("call_back", call_back, __FILE__); }

FRAME static void handle_request(pTHX) { call_argv("handler", G_DISCARD, (char *[]){NULL}); }

int main(int count, char **arguments, char **environment) {
    PERL_SYS_INIT3(&count, &arguments, &environment);
    PerlInterpreter *my_perl = perl_alloc();
    perl_construct(my_perl);
    CHECK(perl_parse(my_perl, define, count, arguments, NULL) == 0 && perl_run(my_perl) == 0);
    GATE(1);
    handle_request(my_perl);
    return 0;
}
