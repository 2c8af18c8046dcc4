# Has ExifTool write and read tags, and calls `probe` wherever a timer finds it.
use strict;
use warnings;
use File::Basename 'dirname';
use lib dirname(__FILE__);
use Probe;
use Time::HiRes qw(setitimer ITIMER_REAL);

BEGIN { push @INC, '/usr/share/perl5' }
use Image::ExifTool;

my %tags = (
    Artist => 'A. Painter', DateTimeOriginal => '2020:01:02 03:04:05', ExposureTime => '1/250', FNumber => 2.8,
    Flash => 'Fired', FocalLength => 35, GPSLatitude => 48.1, GPSLatitudeRef => 'N', GPSLongitude => 11.5,
    GPSLongitudeRef => 'E', ISO => 200, Keywords => [qw(lake boat)], Subject => [qw(lake boat)], Title => 'A lake',
);

sub round_trip {
    my $tool = Image::ExifTool->new;
    $tool->SetNewValue($_, $tags{$_}) for sort keys %tags;
    for my $format (qw(EXV MIE XMP)) {
        my $file = '';
        $tool->WriteInfo(undef, \$file, $format) or die $tool->GetValue('Error');
        Image::ExifTool::ImageInfo(\$file)->{Title} eq $tags{Title} or die "no title in $format";
    }
}

my ($wanted, $points) = (shift, 0);
round_trip();
gate();
$SIG{ALRM} = sub {
    probe('p' . ++$points, 0.001);
    setitimer(ITIMER_REAL, 0.0005 + rand 0.001) if $points < $wanted;
};
setitimer(ITIMER_REAL, 0.001);
round_trip() while $points < $wanted;
gate(2);
