module syzencoder.example/syzencoder

go 1.19
