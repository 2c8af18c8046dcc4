# Ordinary PowerShell work, with points in its script blocks.
param([string] $Library, [int] $Points)
Add-Type -Path $Library
# It is precompiled, and has a PDB.
Add-Type -Path "$PSHOME/Humanizer.dll"

class Order {
    [int] $Id
    [string] $Name
    [int] Total() { return $this.Id * 3 + ('Probe' -as [type])::Here() * 0 }
}

function Get-Depth([int] $n) { if ($n -gt 0) { Get-Depth ($n - 1) } else { [Probe]::Here() } }

function Invoke-Work {
    $orders = 1..20 | ForEach-Object { [Order] @{ Id = $_; Name = "item $([Probe]::Here())" } }
    $null = $orders | Where-Object { $_.Total() % 2 } | Sort-Object { $_.Name + [Probe]::Here() } | ConvertTo-Json | ConvertFrom-Json
    $null = $orders | Group-Object { [Probe]::Here() % 3 } | Format-Table | Out-String
    $null = 'a1 b2 c3' -replace '\d', { [Probe]::Here() }
    $null = Get-Depth 3
    $null = [Humanizer.CollectionHumanizeExtensions]::Humanize([Printed[]] @(1..4 | ForEach-Object { [Printed]::new() }))
}

Invoke-Work
[Probe]::Gate(1)
[Probe]::Every = 4
while ([Probe]::Points -lt $Points) { Invoke-Work }
[Probe]::Print()
