completiondir = $(datadir)/bash-completion/completions
installed_config = $(DESTDIR)$(sysconfdir)/syzencoderd.conf

dist_doc_DATA = conf/nginx.conf
INSTALL_LOCAL += install-config install-completion
UNINSTALL_LOCAL += uninstall-config uninstall-completion

# Neither rule touches a configuration that somebody has edited.
install-config:
	$(MKDIR_P) '$(DESTDIR)$(sysconfdir)'
	test -e '$(installed_config)' || \
		$(INSTALL_DATA) $(srcdir)/conf/syzencoderd.conf '$(installed_config)'

uninstall-config:
	if cmp -s $(srcdir)/conf/syzencoderd.conf '$(installed_config)'; then \
		rm '$(installed_config)'; \
	fi

# bash-completion loads the file that has the command's name.
install-completion:
	$(MKDIR_P) '$(DESTDIR)$(completiondir)'
	$(INSTALL_DATA) $(srcdir)/conf/completion.bash '$(DESTDIR)$(completiondir)/syzencoder'
	ln -sf syzencoder '$(DESTDIR)$(completiondir)/syzencoderd'

uninstall-completion:
	rm -f '$(DESTDIR)$(completiondir)/syzencoder' '$(DESTDIR)$(completiondir)/syzencoderd'
