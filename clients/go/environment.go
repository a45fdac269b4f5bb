package syzencoder

import "os"

// FromEnvironment reads SYZENCODER_CAMPAIGN, SYZENCODER_URL and SYZENCODER_ADMIN_KEY_FILE. The URL
// is by default that of a daemon on this host.
func FromEnvironment() (client *Client, campaign string, err error) {
	client = &Client{URL: os.Getenv("SYZENCODER_URL")}
	if client.URL == "" {
		client.URL = "http://localhost:8470"
	}
	var key []byte
	if path := os.Getenv("SYZENCODER_ADMIN_KEY_FILE"); path != "" {
		key, err = os.ReadFile(path)
	}
	client.Key = string(key)
	return client, os.Getenv("SYZENCODER_CAMPAIGN"), err
}
