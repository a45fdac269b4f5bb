module syzencoder.example/versus

go 1.19

require syzencoder.example/syzencoder v0.0.0

replace syzencoder.example/syzencoder => ../../../clients/go
