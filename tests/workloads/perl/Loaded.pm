main::probe('require');
1;
