# systemd looks here under both /usr and /usr/local.
unitdir = $(prefix)/lib/systemd/system
sysusersdir = $(prefix)/lib/sysusers.d

unit_DATA = systemd/syzencoder.slice systemd/syzencoderd.socket
INSTALL_LOCAL += install-service
UNINSTALL_LOCAL += uninstall-service

install-service:
	$(MKDIR_P) '$(DESTDIR)$(unitdir)' '$(DESTDIR)$(sysusersdir)'
	sed '/^ExecStart=/s|/usr/bin|$(bindir)|' $(srcdir)/systemd/syzencoderd.service \
		>'$(DESTDIR)$(unitdir)/syzencoderd.service'
	chmod 644 '$(DESTDIR)$(unitdir)/syzencoderd.service'
	$(INSTALL_DATA) $(srcdir)/systemd/sysusers.conf '$(DESTDIR)$(sysusersdir)/syzencoder.conf'

uninstall-service:
	rm -f '$(DESTDIR)$(unitdir)/syzencoderd.service' '$(DESTDIR)$(sysusersdir)/syzencoder.conf'
