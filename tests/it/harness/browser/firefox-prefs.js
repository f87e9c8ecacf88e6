// Firefox's settings for the tests. Its host has no route out, and few cores.
user_pref("network.manage-offline-status", false);
user_pref("network.notify.changed", false);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("network.proxy.type", 0);
user_pref("browser.startup.page", 0);
user_pref("browser.newtabpage.enabled", false);
user_pref("browser.newtab.preload", false);
user_pref("dom.ipc.processPrelaunch.enabled", false);
user_pref("signon.rememberSignons", false);
user_pref("security.dialog_enable_delay", 0);
user_pref("layout.frame_rate", 20);
